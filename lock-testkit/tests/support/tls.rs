use lock_testkit::servers::{Port, Server};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// The lines that make a server speak TLS on `port`, with the certificates in its folder.
pub fn tls_config(port: &Port) -> String {
    format!(
        "tls-port {}\ntls-ca-cert-file {{dir}}/ca.pem\n\
         tls-cert-file {{dir}}/server.pem\ntls-key-file {{dir}}/server.key",
        port.number
    )
}

/// A server with a private authority, which demands a client certificate.
pub struct MutualTls {
    pub server: Server,
    pub port: Port,
    /// Where its bus would be, as a Cluster node.
    _bus: Port,
}

impl MutualTls {
    pub fn start() -> Self {
        Self::start_with("")
    }

    /// With more lines in its configuration file.
    pub fn start_with(more: &str) -> Self {
        let (folder, (port, _bus)) = (tempfile::tempdir().unwrap(), Port::reserve_with_bus());
        let write = |name: &str, pem| std::fs::write(folder.path().join(name), pem).unwrap();
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, "test authority");
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        write("ca.pem", authority.pem());
        for side in ["server", "client"] {
            let key = KeyPair::generate().unwrap();
            let params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
            write(
                &format!("{side}.pem"),
                params.signed_by(&key, &authority).unwrap().pem(),
            );
            write(&format!("{side}.key"), key.serialize_pem());
        }
        let server = Server::start_in(folder, &format!("{}\n{more}", tls_config(&port)));
        Self { server, port, _bus }
    }

    pub fn url(&self) -> String {
        let (port, dir) = (self.port.number, self.server.folder().display());
        format!(
            "rediss://127.0.0.1:{port}?tls_ca={dir}/ca.pem&tls_cert={dir}/client.pem&tls_key={dir}/client.key"
        )
    }
}
