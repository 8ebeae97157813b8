"""3x3 convolutions by Winograd's F(2x2, 3x3) or F(4x4, 3x3)."""
