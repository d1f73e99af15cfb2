"""Reading glTF 2.0 and VRM animations, and writing GLB."""
