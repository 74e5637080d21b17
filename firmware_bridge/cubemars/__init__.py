"""CubeMars (T-Motor) AK motors and Mini Cheetah controllers, in MIT mode."""
