"""`nodes`: what each zone has free, and which devices are stranded."""
