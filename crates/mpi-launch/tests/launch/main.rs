//! Runs real jobs. This binary is also the program that their ranks run.

mod binding;
mod client;
mod cluster;
mod command_line;
mod dialects;
mod failures;
mod output;
mod ranks;
mod support;

/// Lists a module's test functions under their names.
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        pub(crate) const TESTS: &[(&str, fn())] = &[$((concat!(module_path!(), "::", stringify!($test)), $test)),*];
    };
}
use tests;

fn main() -> std::process::ExitCode {
    let args: Vec<_> = std::env::args().skip(1).collect();
    if let ["--rank", role @ ..] = &args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        return ranks::play(role);
    }
    let tests = [
        binding::TESTS,
        client::TESTS,
        cluster::TESTS,
        command_line::TESTS,
        dialects::TESTS,
        failures::TESTS,
        output::TESTS,
    ]
    .concat();
    let trials = tests.into_iter().map(|(name, test)| {
        libtest_mimic::Trial::test(name, move || {
            test();
            Ok(())
        })
    });
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials.collect()).exit_code()
}
