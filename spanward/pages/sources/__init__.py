"""What the pages can show: a gateway, a hub or a recording."""

from spanward.pages.sources.opening import open_source

__all__ = ["open_source"]
