"""The last resort for a small problem: an interior-point method with hundreds of bits."""
