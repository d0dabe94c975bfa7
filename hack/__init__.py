"""Development tools: the test bed, the demo, benchmarks and generators. Not part of the package."""
