//! Makes a root that can vouch for one host and no other, and forgets its keys.
//!
//! Each host has its own, so that listing another changes nothing for the clients that are running.

use std::path::Path;

use anyhow::{Context, Result};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use mcpfence_gate::hosted::certificates::{FORMAT_LINE, ROOT_NAME, expiry, host_file};
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    NameConstraints,
};

use crate::install::files;

const DAY: SignedDuration = SignedDuration::from_hours(24);
const LIFETIME_DAYS: i32 = 5 * 365;
const RENEWAL_DAYS: i32 = 90;
const BEGIN: &str = "-----BEGIN CERTIFICATE-----";

/// The text of a host's file, as the gate reads it.
pub(super) struct HostCertificate {
    pub host: String,
    text: String,
}

impl HostCertificate {
    pub fn generate(host: &str) -> Result<Self> {
        let expires = Timestamp::now() + DAY * LIFETIME_DAYS;
        // Verifiers tell roots apart by their names.
        let serial = format!("{:x}", Timestamp::now().as_nanosecond());

        let root_key = KeyPair::generate()?;
        let root = authority(host, &format!("{ROOT_NAME} {serial}"), 1, expires);
        let root_text = root.self_signed(&root_key)?.pem();
        // Java ignores the constraints of a root, and obeys those of an intermediate.
        let middle_key = KeyPair::generate()?;
        let middle = authority(host, &format!("mcpfence issuer {serial}"), 0, expires);
        let middle_text = middle
            .signed_by(&middle_key, &Issuer::new(root, root_key))?
            .pem();

        let key = KeyPair::generate()?;
        let mut leaf = certificate(host, "inspected by mcpfence", expires);
        leaf.subject_alt_names = vec![rcgen::SanType::DnsName(host.try_into()?)];
        leaf.is_ca = IsCa::ExplicitNoCa;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        let leaf_text = leaf
            .signed_by(&key, &Issuer::new(middle, middle_key))?
            .pem();

        let key_text = key.serialize_pem();
        let expires = expires - DAY;
        Ok(Self {
            host: host.to_owned(),
            text: format!(
                "{FORMAT_LINE} {expires:.0}\n{key_text}{leaf_text}{middle_text}{root_text}"
            ),
        })
    }

    pub fn read(dir: &Path, host: &str) -> Result<Self> {
        let path = host_file(dir, host);
        let text = std::fs::read_to_string(&path);
        let read = Self {
            host: host.to_owned(),
            text: text.with_context(|| format!("cannot read {}", path.display()))?,
        };
        read.expires()
            .with_context(|| format!("cannot use {}", path.display()))?;
        Ok(read)
    }

    /// A new one, unless `dir` has one with time left.
    pub fn read_or_generate(dir: &Path, host: &str) -> Result<Self> {
        match Self::read(dir, host) {
            Ok(kept) if !kept.is_due() => Ok(kept),
            _ => Self::generate(host),
        }
    }

    /// Only root may read it, since it has the leaf's key.
    pub fn write(&self, dir: &Path) -> Result<()> {
        files::place(&host_file(dir, &self.host), self.text.as_bytes(), 0o600)
    }

    pub fn expires(&self) -> Result<Timestamp> {
        expiry(&self.text)
    }

    pub fn is_due(&self) -> bool {
        !self
            .expires()
            .is_ok_and(|time| time > Timestamp::now() + DAY * RENEWAL_DAYS)
    }

    /// In PEM.
    pub fn root(&self) -> &str {
        self.text
            .rfind(BEGIN)
            .map_or("", |start| &self.text[start..])
    }
}

fn certificate(host: &str, name: &str, expires: Timestamp) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    let unit = mcpfence_core::text::clipped(host, 64);
    params
        .distinguished_name
        .push(DnType::OrganizationalUnitName, unit);
    params.distinguished_name.push(DnType::CommonName, name);
    // A day early, for clocks that are behind.
    let [first, last] = [Timestamp::now() - DAY, expires].map(|time| {
        let date = TimeZone::UTC.to_datetime(time).date();
        rcgen::date_time_ymd(date.year().into(), date.month() as u8, date.day() as u8)
    });
    params.not_before = first;
    params.not_after = last;
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    params
}

fn authority(host: &str, name: &str, levels_below: u8, expires: Timestamp) -> CertificateParams {
    let mut params = certificate(host, name, expires);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(levels_below));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    // A permitted name alone would also cover its subdomains, and any address.
    params.name_constraints = Some(NameConstraints {
        permitted_subtrees: vec![GeneralSubtree::DnsName(host.to_owned())],
        excluded_subtrees: vec![
            GeneralSubtree::DnsName(format!(".{host}")),
            GeneralSubtree::IpAddress(CidrSubnet::V4([0; 4], [0; 4])),
            GeneralSubtree::IpAddress(CidrSubnet::V6([0; 16], [0; 16])),
        ],
    });
    params
}
