//! Manual pages and shell completions, made from what each program says of itself, and a module file.

use std::fmt::Write;
use std::process::Command;

use anyhow::Result;

use super::Installation;
use crate::command::Run;
use crate::paths;

/// Each program, its flag for help, and its other names.
const PROGRAMS: [(&str, &str, &[&str]); 5] = [
    ("mpiexec", "--help", &["mpirun"]),
    (
        "mpicc",
        "-help",
        &["mpicxx", "mpic++", "mpifort", "mpif90", "mpif77"],
    ),
    ("tenon-run", "--help", &[]),
    ("tenon-info", "--help", &[]),
    ("tenon-check", "--help", &[]),
];

pub(super) fn install(tenon: &Installation) -> Result<()> {
    let write = |path: String, text: &str| {
        let (directory, _) = path.rsplit_once('/').unwrap_or_default();
        paths::created(tenon.prefix.join("share").join(directory))?;
        tenon.write(&format!("share/{path}"), 0o644, text.as_bytes())
    };
    for (name, flag, aliases) in PROGRAMS {
        let ask = |flag| anyhow::Ok(Command::new(tenon.program(name)).arg(flag).read()?.stdout);
        let help = ask(flag)?;
        let mut page = manual_page(name, &help)?;
        if name == "mpiexec" {
            write!(
                page,
                ".SH OTHER LAUNCHERS' FLAGS\n.nf\n{}.fi\n",
                dialects(&ask("--help-dialects")?)
            )?;
        }
        for name in [name].iter().chain(aliases) {
            write(format!("man/man1/{name}.1"), &page)?;
            let flags = Vec::from_iter(help.lines().flat_map(flags));
            let words = flags.join(" ");
            write(
                format!("bash-completion/completions/{name}"),
                &format!("complete -o default -W '{words}' {name}\n"),
            )?;
            write(
                format!("zsh/site-functions/_{name}"),
                &format!("#compdef {name}\ncompadd -- {words}\n_files\n"),
            )?;
            write(
                format!("fish/vendor_completions.d/{name}.fish"),
                &format!("complete -c {name} -a '{words}'\n"),
            )?;
        }
    }
    write(
        "modulefiles/tenon".into(),
        include_str!("../../templates/modulefile"),
    )
}

/// The flags that a line of help introduces, as `-n` and `--np` of `  -n, --np <N>`.
fn flags(line: &str) -> impl Iterator<Item = &str> {
    let is_entry = (2..=6).contains(&(line.len() - line.trim_start().len()));
    let words = line
        .split_whitespace()
        .take_while(move |word| is_entry && word.starts_with('-'));
    words.filter_map(|word| word.split([',', '=', '[']).next())
}

fn roff(text: &str) -> String {
    format!(
        "\\&{}",
        text.trim().replace('\\', "\\e").replace('-', "\\-")
    )
}

/// Help has paragraphs of description, a line of usage, and headings over entries.
fn manual_page(name: &str, help: &str) -> Result<String, std::fmt::Error> {
    let is_usage = |line: &&str| line.to_lowercase().starts_with("usage: ");
    let usage = help
        .lines()
        .find(is_usage)
        .map_or(name, |line| &line["usage: ".len()..]);
    let lines = help.lines().filter(|line| !is_usage(line));
    let summary = lines
        .clone()
        .find(|line| !line.is_empty())
        .unwrap_or_default();
    let mut page = format!(
        ".TH {} 1 \"\" Tenon\n.SH NAME\n{name} \\- {}\n",
        name.to_uppercase(),
        roff(summary)
    );
    write!(page, ".SH SYNOPSIS\n{}\n.SH DESCRIPTION\n", roff(usage))?;
    let mut has_entries = false;
    for line in lines {
        match line.len() - line.trim_start().len() {
            _ if line.trim().is_empty() => page += if has_entries { "" } else { ".PP\n" },
            0 if line.ends_with(':') => {
                has_entries = true;
                writeln!(page, ".SH {}", line.trim_end_matches(':').to_uppercase())?
            }
            2..=6 => {
                let (entry, text) = line.trim().split_once("  ").unwrap_or((line, ""));
                write!(page, ".TP\n\\fB{}\\fR\n", roff(entry))?;
                (!text.is_empty())
                    .then(|| writeln!(page, "{}", roff(text)))
                    .transpose()?;
            }
            _ => writeln!(page, "{}", roff(line))?,
        }
    }
    Ok(page)
}

/// The table without the padding of its columns, which is too wide for a page.
fn dialects(table: &str) -> String {
    let row = |line: &str| roff(&Vec::from_iter(line.split('|').map(str::trim)).join(" | ")) + "\n";
    table.lines().map(row).collect()
}
