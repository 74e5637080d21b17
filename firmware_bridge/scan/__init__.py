"""Finding devices and giving them ids. Each family's own frames are in its folder's `scan`."""
