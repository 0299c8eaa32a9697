"""The parts of the ISMRMRD reader. Arrays of k-space here are ordered (partition, phase, readout)."""
