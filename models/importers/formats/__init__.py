"""One reader for each training stack. Each fills in a draft."""
