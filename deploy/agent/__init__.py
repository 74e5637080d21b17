"""The robot's end of a deploy. It is sent anew with each connection and runs from memory, as
root, so it may use only the standard library.
"""
