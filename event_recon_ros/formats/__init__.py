"""Codecs, recording readers, ground truth sources and the bag writer."""
