"""The viewer, driven by headless Chromium. As a package, these tests can share one browser."""
