"""The two reconcilers that keep the NodeResourceTopology current: the scanner and the publisher."""
