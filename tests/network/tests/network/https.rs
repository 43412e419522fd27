//! `examples/https-server`, against the real `curl`.

/// rustls and its ciphers take a minute to build.
mod slow {
    use std::io::{Read, Write};
    use std::path::Path;
    use std::process::{Command, Output};
    use std::{fs, thread};

    use rel4_network_tests::{Address, Guest, PATIENCE};

    use crate::boot;
    use crate::client::noise;

    const GREETING: &[u8] = b"Hello from rel4\n";

    fn certificate(guest: &Guest) -> String {
        let (start, end) = (guest.console.find("-----"), guest.console.rfind("-----"));
        format!("{}-----\n", &guest.console[start.unwrap()..end.unwrap()])
    }

    /// Runs in `folder`, and trusts its `cert.pem`.
    fn curl(folder: &Path, address: Address, path: &str, options: &[&str]) -> Output {
        let mut curl = Command::new("curl");
        curl.args([
            "--disable",
            "--silent",
            "--show-error",
            "--ipv4",
            "--noproxy",
            "*",
        ])
        .args(["--max-time", &PATIENCE.as_secs().to_string()])
        .args(["--cacert", "cert.pem"])
        .args(options)
        .arg(format!("https://localhost:{}{path}", address.0.port()));
        curl.current_dir(folder)
            .output()
            .expect("curl is installed")
    }

    #[test]
    fn serves_curl_and_outlives_clients_that_talk_garbage() {
        let (guest, folder) = (boot("https-server", &[], &[]), tempfile::tempdir().unwrap());
        let (address, folder) = (guest.address, folder.path());
        fs::write(folder.join("cert.pem"), certificate(&guest)).unwrap();
        let get = |path, options: &[&str]| {
            let output = curl(folder, address, path, options);
            let complaint = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success(), "{options:?}: {complaint}");
            output.stdout
        };
        let status =
            |path, options: &[&str]| get(path, &[options, &["-w", "%{http_code}"]].concat());

        let _silent = address.connect().unwrap();
        let bad_hello = [&[22, 3, 1, 0, 104, 1, 0, 0, 100][..], &noise(1, 100)].concat();
        for garbage in [&b"GET / HTTP/1.1\r\n\r\n"[..], &bad_hello, &noise(2, 5000)] {
            let (mut stream, mut answer) = (address.connect().unwrap(), Vec::new());
            stream.write_all(garbage).unwrap();
            stream.read_to_end(&mut answer).unwrap();
            // One record of the type alert, at the level fatal.
            assert!(matches!(answer[..], [21, _, _, 0, 2, 2, _]), "{answer:?}");
        }

        assert_eq!(get("/", &["--tlsv1.3"]), GREETING);
        assert_eq!(get("/", &["--tls-max", "1.2"]), GREETING);
        let twice = get("/{,}", &["-w", "%{num_connects}"]);
        assert_eq!(twice, [GREETING, b"1", GREETING, b"0"].concat());
        assert_eq!(status("/missing", &[]), b"404");
        assert_eq!(status("/", &["-X", "NOT HTTP"]), b"400");
        assert_eq!(
            status("/echo", &["-d", "", "-H", "Content-Length: 99999999999"]),
            b"413"
        );
        let body = noise(3, 3 << 20);
        fs::write(folder.join("body"), &body).unwrap();
        assert!(get("/echo", &["--data-binary", "@body"]) == body);
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| assert_eq!(get("/", &[]), GREETING));
            }
        });

        // Each boot has a key of its own.
        let other = boot("https-server", &[], &[]);
        assert!(!curl(folder, other.address, "/", &[]).status.success());
        fs::write(folder.join("cert.pem"), certificate(&other)).unwrap();
        assert_eq!(curl(folder, other.address, "/", &[]).stdout, GREETING);
    }
}
