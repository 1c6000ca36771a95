use lock_core::Error;

use crate::topology::Secret;

/// The certificates for TLS, each as the contents of a PEM file.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tls {
    /// The authorities to trust instead of the system's.
    pub authorities: Option<Vec<u8>>,
    /// The client's certificate chain and private key.
    pub identity: Option<(Vec<u8>, Secret<Vec<u8>>)>,
}

impl Tls {
    /// The error of an adapter that was built without TLS.
    pub fn not_compiled_in() -> Error {
        Error::Invalid("this URL asks for TLS; turn on the `tls` feature".into())
    }

    /// The settings for rustls.
    ///
    /// redis-rs can panic unless the process has a crypto provider. If it has none yet, this
    /// installs the default one of rustls.
    #[cfg(feature = "tls")]
    pub fn client_config(&self) -> lock_core::Result<rustls::ClientConfig> {
        use std::sync::Arc;

        use rustls::crypto::{CryptoProvider, aws_lc_rs};
        use rustls::pki_types::pem::PemObject;
        use rustls::pki_types::{CertificateDer, PrivateKeyDer};

        let unusable = |file: &str, cause: &dyn std::fmt::Display| {
            Error::Invalid(format!("`{file}` is not a usable PEM file: {cause}"))
        };
        let certificates = |file, pem| {
            let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
            match found {
                Ok(found) if found.is_empty() => Err(unusable(file, &"it has no certificate")),
                found => found.map_err(|cause| unusable(file, &cause)),
            }
        };

        let fallback = || Arc::new(aws_lc_rs::default_provider());
        let provider = CryptoProvider::get_default()
            .cloned()
            .unwrap_or_else(fallback);
        let _ = CryptoProvider::clone(&provider).install_default();
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(match &self.authorities {
            Some(pem) => certificates("tls_ca", pem)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let builder = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|cause| Error::Invalid(format!("TLS cannot be set up: {cause}")))?
            .with_root_certificates(roots);
        let Some((chain, key)) = &self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        // The parser's message can quote the file.
        let key = PrivateKeyDer::from_pem_slice(&key.0);
        let key = key.map_err(|_| unusable("tls_key", &"it has no unencrypted private key"))?;
        let config = builder.with_client_auth_cert(certificates("tls_cert", chain)?, key);
        config.map_err(|cause| unusable("tls_key", &cause))
    }
}
