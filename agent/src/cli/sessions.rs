//! `mcpfence sessions`.

use std::process::ExitCode;

use super::output::{self, Cell, JsonArg, SocketArg, Table};
use super::servers;
use crate::control::Client;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    socket: SocketArg,
    #[command(flatten)]
    json: JsonArg,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut sessions = Client::new(&args.socket.socket).sessions()?;
    sessions.sort_by_key(|session| session.started);
    if args.json.json {
        output::print_json_lines(&sessions)?;
        return Ok(ExitCode::SUCCESS);
    }
    if sessions.is_empty() {
        output::print_line("No session is open.")?;
        return Ok(ExitCode::SUCCESS);
    }

    let header = [
        "SESSION",
        "USER",
        "CLIENT",
        "SERVER",
        "PID",
        "TRANSPORT",
        "COVERAGE",
        "CALLS",
        "DENIED",
        "AGE",
        "INSTANCE",
        "CONFINEMENT",
    ];
    let mut table = Table::new(&header).right(&[4, 7, 8, 9]);
    for session in &sessions {
        let tone = servers::tone(session.coverage);
        table.row([
            Cell::from(&session.id),
            Cell::optional(session.user.as_ref()),
            Cell::optional(session.client()),
            session.server.as_str().into(),
            Cell::optional(session.server_pid),
            session.transport.as_str().into(),
            Cell::new(session.coverage.as_str(), tone),
            session.calls.to_string().into(),
            session.denied.to_string().into(),
            output::age(session.started).into(),
            Cell::optional(session.instance.as_ref().map(|it| &it.id)),
            Cell::optional(session.confinement.as_ref().map(|it| it.state)),
        ]);
    }
    table.print()?;
    for session in &sessions {
        // The table has the first line's word.
        let lines = session.confinement.iter().flat_map(|it| it.lines());
        let lines = Vec::from_iter(lines.filter(|line| line.contains(' ')));
        if !lines.is_empty() {
            output::print_lines([
                String::new(),
                format!("{}, {}:", session.id, session.server),
            ])?;
            output::print_lines(lines.iter().map(|line| format!("  {line}")))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
