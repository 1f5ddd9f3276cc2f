"""What is promised about the packages themselves."""

import bot
import waits


def test_the_product_is_used_through_its_command_and_routes_not_through_imports():
    assert bot.__all__ == waits.__all__ == []
