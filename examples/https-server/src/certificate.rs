//! A new key, and a certificate for `localhost` that it signs itself.

use crate::error::{Error, Result};
use alloc::string::{String, ToString};
use alloc::vec;
use core::fmt::Display;
use core::net::{Ipv4Addr, Ipv6Addr};
use p256::ecdsa::signature::Signer;
use p256::ecdsa::{DerSignature, SigningKey};
use p256::pkcs8::{EncodePrivateKey, EncodePublicKey};
use rel4::time::{Duration, UNIX_EPOCH};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_cert::der::asn1::{BitString, GeneralizedTime, Ia5String, OctetString, UtcTime};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc5912::ECDSA_WITH_SHA_256;
use x509_cert::der::pem::LineEnding;
use x509_cert::der::{self, Decode, Encode, EncodePem};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::serial_number::SerialNumber;
use x509_cert::spki::{AlgorithmIdentifier, SubjectPublicKeyInfo};
use x509_cert::time::{Time, Validity};
use x509_cert::{Certificate, TbsCertificate, Version};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Identity {
    pub key: PrivateKeyDer<'static>,
    pub certificate: CertificateDer<'static>,
    /// The certificate, as a client reads it from a file.
    pub pem: String,
}

pub fn self_signed() -> Result<Identity> {
    let (mut secret, mut serial) = ([0; 32], [0; 16]);
    rel4::random::fill(&mut serial)?;
    // One number in 2^32 is too large for a key.
    let key = loop {
        rel4::random::fill(&mut secret)?;
        if let Ok(key) = SigningKey::from_slice(&secret) {
            break key;
        }
    };
    let public_key = key.verifying_key().to_public_key_der().map_err(failure)?;
    let certificate = certify(&key, public_key.as_bytes(), &serial).map_err(failure)?;
    let key = key.to_pkcs8_der().map_err(failure)?;
    Ok(Identity {
        key: PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into()),
        certificate: certificate.to_der().map_err(failure)?.into(),
        pem: certificate.to_pem(LineEnding::LF).map_err(failure)?,
    })
}

fn failure(error: impl Display) -> Error {
    Error::Certificate(error.to_string())
}

fn certify(key: &SigningKey, public_key: &[u8], serial: &[u8]) -> der::Result<Certificate> {
    let names = SubjectAltName(vec![
        GeneralName::DnsName(Ia5String::new("localhost")?),
        GeneralName::IpAddress(OctetString::new(Ipv4Addr::LOCALHOST.octets())?),
        GeneralName::IpAddress(OctetString::new(Ipv6Addr::LOCALHOST.octets())?),
    ]);
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    let content = TbsCertificate {
        version: Version::V3,
        serial_number: SerialNumber::new(serial)?,
        signature: AlgorithmIdentifier {
            oid: ECDSA_WITH_SHA_256,
            parameters: None,
        },
        issuer: "CN=localhost".parse()?,
        subject: "CN=localhost".parse()?,
        validity: Validity {
            // The client's clock may be behind.
            not_before: time(now.saturating_sub(DAY))?,
            not_after: time(now + 365 * DAY)?,
        },
        subject_public_key_info: SubjectPublicKeyInfo::from_der(public_key)?,
        issuer_unique_id: None,
        subject_unique_id: None,
        extensions: Some(vec![Extension {
            extn_id: SubjectAltName::OID,
            critical: false,
            extn_value: OctetString::new(names.to_der()?)?,
        }]),
    };
    let signature: DerSignature = key.sign(&content.to_der()?);
    Ok(Certificate {
        signature: BitString::from_bytes(signature.as_bytes())?,
        signature_algorithm: content.signature.clone(),
        tbs_certificate: content,
    })
}

/// X.509 wants the short form for as long as it fits, which is until 2049.
fn time(since_epoch: Duration) -> der::Result<Time> {
    let short = UtcTime::from_unix_duration(since_epoch).map(Time::from);
    short.or_else(|_| GeneralizedTime::from_unix_duration(since_epoch).map(Time::from))
}
