"""Each cluster's own authority, so that no credential of one is good for another."""

import ipaddress
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from escadre.api.rights import CONTROL_PLANE
from escadre.sandbox.folder import LOOPBACK

_LIFETIME = timedelta(days=3650)


def ensure_certificates(folder: Path, cluster: str) -> None:
    """Fill `folder` with ca, server, admin and escadre (.crt and .key) and tokens.key: all or none."""
    if folder.exists():
        return
    draft = folder.with_suffix(".new")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(mode=0o700, parents=True)

    authority_key = _new_key(draft / "ca.key")
    authority = _name(f"escadre-sandbox-{cluster}")

    def issue(stem: str, key: ec.EllipticCurvePrivateKey, subject: x509.Name, *more: x509.ExtensionType) -> None:
        is_authority = key is authority_key
        now = datetime.now(UTC)
        builder = (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(authority)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + _LIFETIME)
            .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
            .add_extension(_key_usage(signs_certificates=is_authority), critical=True)
        )
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key()),
            *more,
        ):
            builder = builder.add_extension(extension, critical=False)
        certificate = builder.sign(authority_key, hashes.SHA256())
        (draft / f"{stem}.crt").write_bytes(certificate.public_bytes(serialization.Encoding.PEM))

    issue("ca", authority_key, authority)
    issue(
        "server",
        _new_key(draft / "server.key"),
        _name("kube-apiserver"),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(LOOPBACK)), x509.DNSName("localhost")]),
    )
    for user, group in (("admin", "system:masters"), ("escadre", CONTROL_PLANE)):
        issue(
            user,
            _new_key(draft / f"{user}.key"),
            _name(user, group),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]),
        )
    _new_key(draft / "tokens.key")
    draft.rename(folder)


def _new_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    path.touch(mode=0o600)
    path.write_bytes(
        key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
    )
    return key


def _name(common_name: str, *groups: str) -> x509.Name:
    organizations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    return x509.Name([*organizations, x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _key_usage(*, signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=signs_certificates,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
