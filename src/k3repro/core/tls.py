"""Whom an HTTPS connection trusts."""

import functools
import ssl


@functools.cache
def tls_context() -> ssl.SSLContext:
    """The system's certificates, or those in SSL_CERT_FILE."""
    return ssl.create_default_context()
