//! Jobs that Open MPI's launcher starts, through PMIx.

use std::path::Path;
use std::time::Duration;

use super::cluster::{Cluster, VALIDATED};
use super::running::Ended;
use crate::suite::Suite;

pub(super) fn cases(suite: &mut Suite, cluster: &Cluster, mpirun: &Path) {
    let run = |words: &[&str]| {
        // It leaves files behind, which are not Tenon's.
        let scratch = tempfile::tempdir()?;
        let options = "--allow-run-as-root --bind-to none -H node1:2,node2:2,node3:2,node4:2 \
                       --prtemca prte_if_include 10.77.0.0/24 --prtemca plm_ssh_agent";
        let mut command = cluster.command(mpirun);
        command
            .args(options.split_whitespace())
            .arg(cluster.path("bin/ssh"));
        Ended::of(command.args(words).env("TMPDIR", scratch.path()))
    };
    suite.case("open-mpi/8 ranks on 4 hosts", || {
        run(&["./job", "validate"])?.printed(VALIDATED)
    });
    suite.case(
        "open-mpi/behind a wrapper, an address is fetched inside a barrier",
        || run(&["sh", "-c", "./job late; exit"])?.printed("answered\n"),
    );
    suite.case("open-mpi/an abort ends the job", || {
        run(&["./job", "abort"])?.complained(&["node3: rank 5 aborted the job"])?;
        cluster.is_clean_within(Duration::from_secs(15))
    });
}
