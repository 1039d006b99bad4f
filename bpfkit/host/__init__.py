"""The host program: all that happens on a host, as operations with a JSON request and a JSON reply.

It is sent over standard input on every call and never installed, so it keeps to Python 3.8, the standard
library and relative imports. `serve.py` lists the operations; `controller/` is the other end of the wire.
"""
