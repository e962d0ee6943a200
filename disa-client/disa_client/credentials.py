"""Certificates and passwords in files, for Kafka and for Redis."""

import ssl
from pathlib import Path

from disa_client.errors import DisaError


def tls_context(
    stem: str, ca_file: Path | None, cert_file: Path | None, key_file: Path | None
) -> ssl.SSLContext:
    """`stem` is how the names of these three settings begin."""

    def no_passphrase() -> bytes:
        """OpenSSL would otherwise prompt on the terminal, once for every connection."""
        raise DisaError(f"{stem}_key_file is encrypted: give the key without a passphrase")

    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise DisaError(f"cannot load {stem}_ca_file {ca_file}: {error}") from None
    if cert_file is not None:
        try:
            context.load_cert_chain(cert_file, key_file, no_passphrase)
        except OSError as error:
            raise DisaError(f"cannot load {stem}_cert_file with {stem}_key_file: {error}") from None
    elif key_file is not None:
        raise DisaError(f"{stem}_key_file needs the setting {stem}_cert_file")
    return context


def read_password(file: Path, setting: str) -> str:
    try:
        return file.read_text(encoding="utf-8").rstrip("\r\n")
    except OSError as error:
        # Without the path, which is the password itself if the two settings were confused.
        raise DisaError(f"cannot read {setting}: {error.strerror}") from None
    except UnicodeError:
        raise DisaError(f"cannot read {setting}: it is not UTF-8") from None
