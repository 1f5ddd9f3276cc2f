"""Reading a Kubernetes cluster."""
