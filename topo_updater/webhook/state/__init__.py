"""What a replica knows of the cluster, and the watches that keep that current."""
