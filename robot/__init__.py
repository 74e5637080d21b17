"""A real robot put together: its session, its service, and the tools that run on it."""
