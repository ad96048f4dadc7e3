"""For SGLANG_EXTERNAL_MODEL_PACKAGE.

SGLang 0.5.23 imports its 250 or so model modules at start-up, unless this package has the class
that it is looking for.
"""
