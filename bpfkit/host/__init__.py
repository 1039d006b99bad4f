"""The host program: all that happens on a host, as operations with a JSON request and a JSON reply.

It is sent over standard input on every call and never installed, so it keeps to Python 3.8 and the standard
library. `serve.py` lists the operations.
"""
