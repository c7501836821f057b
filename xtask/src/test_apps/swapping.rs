//! `tenon-run` on programs that were linked with other MPIs. Whole packages are in `science`.

use std::process::Command;

use anyhow::ensure;

use super::Launcher;
use crate::command::Run;
use crate::install::Installation;
use crate::suite::Suite;
use crate::{paths, peers};

/// A name, shell commands that build `program` from `$HELLO`, and what must be printed.
const CASES: [(&str, &str, &str); 6] = [
    (
        "MPICH by RPATH",
        r#"cc "$HELLO" -I"$MPICH/include" -L"$MPICH/lib" -lmpi -Wl,--disable-new-dtags,-rpath,"$MPICH/lib" -o program"#,
        "rank 1 of 2 on Tenon",
    ),
    (
        "a wheel's own copy, by its path",
        r#"cc -shared -xc /dev/null -o libmpi-1a2b.so.12.5
           cc "$HELLO" -I"$MPICH/include" -Wl,--no-as-needed "$PWD/libmpi-1a2b.so.12.5" -shared -fPIC -o hello.so
           echo '#include <dlfcn.h>
           int main(int n, char **v) { return ((int (*)()) dlsym(dlopen("./hello.so", RTLD_NOW), "main"))(n, v); }' |
               cc -xc - -ldl -o program"#,
        "rank 1 of 2 on Tenon",
    ),
    (
        "Open MPI is refused",
        r#"cc "$HELLO" -I"$OPEN_MPI/include" -L"$OPEN_MPI/lib" -lmpi -Wl,-rpath,"$OPEN_MPI/lib" -o program"#,
        "it was built for Open MPI",
    ),
    (
        "Open MPI is refused when it is loaded later",
        r#"echo '#include <dlfcn.h>
           int main(void) { return !dlopen(PATH, RTLD_NOW); }' |
               cc -xc - -DPATH="\"$OPEN_MPI/lib/libmpi.so.40\"" -ldl -o program"#,
        "libmpi.so.40, which does not have MPICH's binary interface",
    ),
    (
        "a static MPI is refused",
        "echo 'int PMPI_Init(void) { return 0; } int main(void) { return PMPI_Init(); }' | cc -xc - -o program",
        "its MPI is linked in statically",
    ),
    (
        "a missing program is named",
        "true",
        "cannot run \"program\" on Tenon: No such file",
    ),
];

pub(super) fn cases(suite: &mut Suite, tenon: &Installation) {
    for (name, script, expected) in CASES {
        suite.case(&format!("tenon-run/{name}"), || {
            let work = tempfile::tempdir()?;
            let places = [
                ("HELLO", paths::source("xtask/programs/hello.c")),
                ("MPICH", peers::MPICH.prefix()?),
                ("OPEN_MPI", peers::OPEN_MPI.prefix()?),
            ];
            Command::new("sh")
                .args(["-ec", script])
                .envs(places)
                .current_dir(&work)
                .read()?;
            for launcher in [Launcher::Tenon, Launcher::Hydra] {
                let mut job = launcher.start(tenon, 2)?;
                let output = job
                    .arg(tenon.program("tenon-run"))
                    .arg("program")
                    .current_dir(&work)
                    .output()?;
                let said = String::from_utf8_lossy(if output.status.success() {
                    &output.stdout
                } else {
                    &output.stderr
                });
                ensure!(said.contains(expected), "under {launcher:?}: {output:?}");
            }
            Ok(())
        });
    }
}
