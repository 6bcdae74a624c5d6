//! The `rich-trigger` command.

fn main() -> std::process::ExitCode {
    rich_trigger::main()
}
