"""Each framework's `attached(operation, *arrays)`, which runs an operation with its own derivatives.

A framework must not differentiate the guarded body: it would leak NaN through `where`, and take its own
view of kinks. An operation has `run`, and `pulled` and `pushed`, which give further operations.
These modules import only their framework, as their source is copied into standalone modules.
"""
