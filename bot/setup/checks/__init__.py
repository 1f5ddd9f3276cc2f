"""Each check turns facts into a finding and its fix. Nothing here does I/O."""
