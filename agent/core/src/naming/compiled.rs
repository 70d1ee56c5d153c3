//! Java, and the temporary programs that `go run` builds.

use super::words::{first_operand, is_listed, program_kind, value_of};
use super::{FoundName, Launch, Surroundings};

const JAVA_VALUES: &str = "-cp -classpath --class-path -p --module-path --upgrade-module-path \
    --add-modules --add-opens --add-exports --add-reads --patch-module --limit-modules \
    --enable-native-access --source";
const GO_VALUES: &str = "-C -p -asmflags -buildmode -compiler -exec -gccgoflags -gcflags \
    -installsuffix -ldflags -mod -modfile -overlay -pgo -pkgdir -tags -toolexec";

pub(super) fn java(launch: &Launch, host: &dyn Surroundings) -> Option<FoundName> {
    let args = launch.args();
    let mut start = 0;
    let index = loop {
        let index = start + first_operand(&args[start..], |it| is_listed(it, JAVA_VALUES))?;
        // `@FILE` holds more options.
        if !args[index].starts_with('@') {
            break index;
        }
        start = index + 1;
    };
    let options = &args[..index];
    let main = args[index].as_str();
    if options.iter().any(|option| option == "-jar") || main.ends_with(".java") {
        return Some(FoundName::file(&host.real_path(main)?).at(index));
    }
    let class_path = ["-cp", "-classpath", "--class-path"]
        .iter()
        .find_map(|option| value_of(options, option));
    let first_entry = class_path.and_then(|path| path.split(':').next());
    let place = host.real_path(first_entry.unwrap_or(".").trim_end_matches('*'));
    // A class with no package, or a framework's launcher, says nothing of whose code it starts.
    let is_anonymous = !main.contains('.') || main.ends_with("Launcher");
    let name = match place {
        Some(place) if is_anonymous => format!("java:{place}/{main}"),
        _ => format!("java:{main}"),
    };
    Some(FoundName::named(name).at(index))
}

/// The program's own path is new each time, so the name comes from its parent's command line.
pub(super) fn go_run(host: &dyn Surroundings) -> Option<FoundName> {
    let go = host
        .parent()
        .filter(|it| program_kind(&it.program) == "go")?;
    let subcommand = go.args().iter().position(|it| is_listed(it, "run tool"))?;
    let args = &go.args()[subcommand + 1..];
    let package = &args[first_operand(args, |option| is_listed(option, GO_VALUES))?];
    let name = if package.starts_with(['.', '/']) || package.ends_with(".go") {
        host.real_path(package)?
    } else {
        package.split('@').next()?.to_owned()
    };
    Some(FoundName::named(format!("go:{name}")))
}
