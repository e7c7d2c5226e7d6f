"""Access to bag and HDF5 files, shared by the readers and the ground truth sources."""
