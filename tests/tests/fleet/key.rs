//! A key pair from the real minisign.

use std::fs;
use std::path::{Path, PathBuf};

use mcpfence_tests::*;

pub struct Key {
    pub secret: PathBuf,
    pub public: String,
    owner: Actor,
}

impl Key {
    pub fn new(sandbox: &Sandbox, name: &str) -> Self {
        let owner = sandbox.outside(USER_APPROVER);
        let secret = sandbox.shared_dir("keys").join(name);
        let path = secret.display();
        owner
            .sh(&format!("minisign -G -W -s {path} -p {path}.pub"))
            .success();
        let public = fs::read_to_string(format!("{path}.pub")).unwrap();
        let public = public.lines().last().unwrap().to_owned();
        Self {
            secret,
            public,
            owner,
        }
    }

    /// Runs `mcpfence ARGS --key KEY` as the key's owner, who is not root.
    pub fn run(&self, args: &[&str]) -> Finished {
        run(self
            .owner
            .command("mcpfence")
            .args(args)
            .arg("--key")
            .arg(&self.secret))
    }

    /// Signs with minisign itself, and gives the signature.
    pub fn sign_text(&self, text: &str) -> String {
        let file = self.secret.with_extension("text");
        fs::write(&file, text).unwrap();
        let mut minisign = self.owner.command("minisign");
        run(minisign
            .args(["-S", "-s"])
            .arg(&self.secret)
            .arg("-m")
            .arg(&file))
        .success();
        fs::read_to_string(file.with_added_extension("minisig")).unwrap()
    }

    pub fn sign_folder(&self, folder: &Path, options: &[&str]) -> Signed {
        let out = self.secret.with_extension("bundle");
        let _ = fs::remove_file(&out);
        let sign = [
            "policy",
            "sign",
            folder.to_str().unwrap(),
            "--out",
            out.to_str().unwrap(),
        ];
        self.run(&[&sign, options].concat()).success();
        Signed {
            signature: fs::read_to_string(out.with_added_extension("minisig")).unwrap(),
            bundle: fs::read_to_string(out).unwrap(),
        }
    }

    /// A bundle of one file, `base.yaml`.
    pub fn sign_policy(&self, serial: u64, policy: &str, options: &[&str]) -> Signed {
        let folder = self.secret.with_extension("policy");
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("base.yaml"), policy).unwrap();
        self.sign_folder(
            &folder,
            &[&["--serial", &serial.to_string()], options].concat(),
        )
    }

    /// The same bundle with other content, which `policy sign` may refuse to write.
    pub fn sign_changed(&self, signed: &Signed, field: &str, value: Value) -> Signed {
        let mut bundle: Value = serde_json::from_str(&signed.bundle).unwrap();
        bundle[field] = value;
        let bundle = bundle.to_string();
        Signed {
            signature: self.sign_text(&bundle),
            bundle,
        }
    }
}

#[derive(Clone)]
pub struct Signed {
    pub bundle: String,
    pub signature: String,
}

pub fn denying(tool: &str) -> String {
    format!("version: 1\ndefault: allow\nhide: [{tool}]\n")
}
