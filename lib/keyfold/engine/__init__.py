"""The round trip (summarise, merge, attach), its kernels and its runners."""
