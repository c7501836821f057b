//! From a command line in any dialect, and the environment, to Tenon's own flags.

use std::collections::{HashMap, VecDeque};
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::{Arg, Args, Command, CommandFactory, Parser};

use crate::dialects::{self, Outcome};
use crate::options::{JobOptions, ProgramOptions, Section, read_text};
use crate::policy::Policy;
use crate::{Result, refuse};

pub(crate) struct CommandLine {
    pub(crate) job: JobOptions,
    pub(crate) programs: Vec<ProgramOptions>,
    /// The flags and variables that have no effect, as they were given.
    pub(crate) ignored: Vec<String>,
}

/// A variable has no effect if it stands for one of the first flags, and the command line has one of the second.
const RIVALS: [(&[&str], &[&str]); 3] = [
    (&["ppn", "map-by"], &["ppn", "map-by", "rankfile"]),
    (&["bind-to"], &["bind-to", "map-by", "rankfile"]),
    (&["launcher", "ssh", "ssh-args"], &["launcher", "ssh"]),
];

enum Token {
    Word(OsString),
    /// Of a config file. It ends a program's arguments, but not the options before one.
    LineEnd,
}

struct Scanner {
    /// Our flags, and those of them that are for one program.
    own: Command,
    local: Command,
    input: VecDeque<Token>,
    /// A config file, which is read once the options beside it have been.
    config: Option<OsString>,
    has_read_config: bool,
    job: Vec<OsString>,
    section: Vec<OsString>,
    /// How many of the job's flags came before this section.
    earlier: usize,
    /// Other launchers' variables that the command line sets.
    variables: HashMap<String, OsString>,
    ignored: Vec<String>,
}

pub(crate) fn scan(words: &[OsString]) -> Result<CommandLine> {
    let mut this = Scanner {
        own: Section::command(),
        local: ProgramOptions::augment_args(Command::new("")),
        input: words.iter().cloned().map(Token::Word).collect(),
        config: None,
        has_read_config: false,
        job: Vec::new(),
        section: Vec::new(),
        earlier: 0,
        variables: HashMap::new(),
        ignored: Vec::new(),
    };
    this.own.build();
    let mut sections = Vec::new();
    loop {
        let goes_on = this.take_section()?;
        sections.push(std::mem::take(&mut this.section));
        this.earlier = this.job.len();
        if !goes_on {
            break;
        }
    }
    // Intel MPI's scripts give their pinning to the ranks. Here it is one for the whole job.
    let settings = |flags: &[OsString], flag: &str| {
        let pins = flags
            .iter()
            .filter_map(|it| it.to_str()?.strip_prefix(flag)?.split_once('='));
        Vec::from_iter(
            pins.filter(|(name, _)| name.starts_with("I_MPI_PIN"))
                .map(|(name, value)| (name.to_owned(), value.into())),
        )
    };
    this.variables.extend(settings(&this.job, "--genv="));
    match settings(&sections.concat(), "--env=") {
        pins if sections.len() == 1 => this.variables.extend(pins),
        pins => this
            .ignored
            .extend(pins.first().map(|(name, _)| format!("-env {name}"))),
    }
    let given = std::mem::take(&mut this.job);
    for name in dialects::variables() {
        let value = this.variables.remove(name).or_else(|| env::var_os(name));
        value
            .filter(|value| !value.is_empty())
            .inspect(|value| this.variable(name, value, &given));
    }
    let job = Section::try_parse_from(this.job.iter().chain(&given).chain(&sections[0]))?.job;
    let program = |words| Ok(Section::try_parse_from(words)?.program);
    let programs = sections.into_iter().map(program).collect::<Result<_>>()?;
    Ok(CommandLine {
        job,
        programs,
        ignored: this.ignored,
    })
}

impl Scanner {
    /// Takes a program's options and words, and returns whether another must follow.
    fn take_section(&mut self) -> Result<bool> {
        loop {
            match self.input.pop_front() {
                Some(Token::LineEnd) => {}
                Some(Token::Word(word)) if word == "--" => break,
                Some(Token::Word(word)) if word.as_bytes().starts_with(b"-") => self.flag(&word)?,
                other => {
                    other
                        .into_iter()
                        .for_each(|token| self.input.push_front(token));
                    match self.config.take() {
                        Some(path) => self.read_config(path.as_ref())?,
                        None => break,
                    }
                }
            }
        }
        self.section.push("--".into());
        while let Some(Token::Word(word)) = self.input.pop_front() {
            if word == ":" {
                return Ok(true);
            }
            self.section.push(word);
        }
        Ok(!self.input.is_empty())
    }

    fn flag(&mut self, word: &OsStr) -> Result<()> {
        let (name, attached) = split_flag(word);
        let following = self.input.iter().map_while(|token| match token {
            Token::Word(word) => Some(word.as_os_str()),
            Token::LineEnd => None,
        });
        let values = Vec::from_iter(
            attached
                .into_iter()
                .chain(following)
                .take(2)
                .map(OsString::from),
        );
        let values = Vec::from_iter(values.iter().map(OsString::as_os_str));
        // A value that is attached to one of our own flags is ours, whatever it looks like.
        let is_own = attached.is_some() && find(&self.own, &name).is_some();
        let taken = match dialects::look_up(&name, &values).filter(|_| !is_own) {
            Some((count, outcome)) => {
                let given = [word]
                    .into_iter()
                    .chain(values[..count].iter().copied().skip(attached.iter().len()));
                let given = Vec::from_iter(given.map(OsStr::to_string_lossy)).join(" ");
                self.input
                    .drain(..count.saturating_sub(attached.iter().len()));
                let names = ["OMPI", "PRTE"].map(|family| {
                    format!("{family}_MCA_{}", values.first().unwrap_or(&word).display())
                });
                return match names
                    .into_iter()
                    .find(|it| name.ends_with("mca") && dialects::has(&format!("${it}")))
                {
                    Some(variable) => Ok(_ = self.variables.insert(variable, values[1].into())),
                    None => self.obey(outcome, given),
                };
            }
            None if find(&self.own, &name).is_some() => self.own_flag(&name, &values)?,
            None if dialects::has(&name) => {
                return Err(refuse(format!("'{}' needs a value", word.display())));
            }
            // A letter with its value attached. Most such words are mistyped long flags.
            None => match word.as_bytes() {
                [b'-', letter @ (b'n' | b'x' | b'H'), value @ ..]
                    if *letter == b'H' || !value[0].is_ascii_lowercase() =>
                {
                    return self
                        .own_flag(
                            &char::from(*letter).to_string(),
                            &[OsStr::from_bytes(value)],
                        )
                        .map(drop);
                }
                _ => return Err(refuse(format!("unknown option '{}'", word.display()))),
            },
        };
        self.input
            .drain(..taken.saturating_sub(attached.iter().len()));
        Ok(())
    }

    fn obey(&mut self, outcome: Outcome, given: String) -> Result<()> {
        match outcome {
            Outcome::Means(flags) => {
                for (name, value) in flags.iter().map(|flag| split_flag(flag)) {
                    self.own_flag(&name, value.as_slice())?;
                }
            }
            Outcome::Lists(flags) => {
                (flags.into_iter().rev()).for_each(|it| self.input.push_front(Token::Word(it)))
            }
            Outcome::Ignored => self.ignored.push(given),
            Outcome::Refused(advice) => {
                return Err(refuse(format!("Tenon cannot honour '{given}': {advice}")));
            }
        }
        Ok(())
    }

    /// Notes one of our own flags, and returns how many of the `values` it took.
    fn own_flag(&mut self, name: &str, values: &[&OsStr]) -> Result<usize> {
        let flag = find(&self.own, name).expect("it is one of ours");
        let long = flag.get_long().expect("each has a long name").to_owned();
        let is_pair = long.ends_with("env")
            && values
                .first()
                .is_none_or(|it| !it.as_bytes().contains(&b'='));
        let count = usize::from(flag.get_action().takes_values()) + usize::from(is_pair);
        let needs = || {
            refuse(format!(
                "'-{name}' needs {}",
                if is_pair {
                    "a name and a value"
                } else {
                    "a value"
                }
            ))
        };
        let value = values.get(..count).ok_or_else(needs)?.join("=".as_ref());
        match &*long {
            "help-dialects" => {
                return Err(clap::Error::raw(
                    clap::error::ErrorKind::DisplayHelp,
                    dialects::TABLE,
                ));
            }
            "configfile" => self.config = Some(value.clone()),
            "ppn" | "map-by"
                if has(&self.job[..self.earlier], &[&long])
                    && !self.job.iter().any(|it| split_flag(it).1 == Some(&value)) =>
            {
                return Err(refuse(format!(
                    "'-{name}' is for the whole job: give each program its own -hosts with slots"
                )));
            }
            _ => {}
        }
        let list = if find(&self.local, name).is_some() {
            &mut self.section
        } else {
            &mut self.job
        };
        let equals = if count > 0 { "=" } else { "" };
        list.push(OsString::from_iter([
            format!("--{long}{equals}").into(),
            value,
        ]));
        Ok(count)
    }

    /// Acts on another launcher's variable, unless the flags that were `given` overrule it. A site may have set
    /// it for that launcher alone, so a value that means nothing here is ignored.
    fn variable(&mut self, name: &str, value: &OsStr, given: &[OsString]) {
        let Some((_, outcome)) = dialects::look_up(&format!("${name}"), &[value]) else {
            return;
        };
        let (before, setting) = (self.job.len(), format!("{name}={}", value.display()));
        self.earlier = 0;
        let is_known = self.obey(outcome, setting.clone()).is_ok();
        let flags = self.job.split_off(before);
        let sets_ours = |flag: &OsString| flag.as_bytes().starts_with(b"--genv=TENON_TCP_IFACE=");
        if RIVALS
            .iter()
            .any(|(own, rivals)| has(&flags, own) && has(given, rivals))
            || flags.iter().any(sets_ours) && env::var_os("TENON_TCP_IFACE").is_some()
        {
            return;
        }
        let alone = Section::try_parse_from(flags.iter().chain([&"program".into()]));
        match is_known && alone.is_ok_and(|it| Policy::of(&it.job, &mut Vec::new()).is_ok()) {
            true => self.job.extend(flags),
            false => self.ignored.push(setting),
        }
    }

    /// Puts the file's words before the rest. A backslash at the end of a line joins the next.
    fn read_config(&mut self, path: &Path) -> Result<()> {
        let fault = |problem: String| refuse(format!("the config file {path:?}: {problem}"));
        if std::mem::replace(&mut self.has_read_config, true) {
            return Err(fault("a job has only one".into()));
        }
        let text = read_text(path).map_err(|error| fault(error.to_string()))?;
        let (mut tokens, lines) = (VecDeque::new(), text.trim_start_matches('\u{feff}').lines());
        for (number, line) in (1..).zip(lines.flat_map(|line| line.split('\r')).map(str::trim)) {
            let words = shlex::split(line).or_else(|| shlex::split(line.strip_suffix('\\')?));
            let words = words.ok_or_else(|| fault(format!("line {number} has an open quote")))?;
            // A backslash that the line can be split with is in a comment, or is itself escaped.
            let ends = !words.is_empty() && shlex::split(line).is_some();
            tokens.extend(words.into_iter().map(|word| Token::Word(word.into())));
            tokens.extend(ends.then_some(Token::LineEnd));
        }
        tokens.append(&mut self.input);
        self.input = tokens;
        Ok(())
    }
}

fn has(flags: &[OsString], names: &[&str]) -> bool {
    flags
        .iter()
        .any(|flag| names.contains(&&*split_flag(flag).0))
}

/// The name without its dashes, and any value after `=`.
fn split_flag(word: &OsStr) -> (String, Option<&OsStr>) {
    let mut halves = word.as_bytes().splitn(2, |&byte| byte == b'=');
    let name = String::from_utf8_lossy(halves.next().unwrap_or_default());
    (
        name.trim_start_matches('-').into(),
        halves.next().map(OsStr::from_bytes),
    )
}

fn find<'a>(command: &'a Command, name: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|flag| {
        let mut longs = flag
            .get_long()
            .into_iter()
            .chain(flag.get_all_aliases().unwrap_or_default());
        longs.any(|long| long == name)
            || flag
                .get_short()
                .is_some_and(|short| name.chars().eq([short]))
    })
}
