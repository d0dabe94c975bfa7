"""All that is stored or published, as versioned models. Keys may be added, and are never renamed."""
