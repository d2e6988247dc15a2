"""`certkit systems`."""

import click

from certkit_cli import options
from certkit_cli.output import aligned, print_json


@click.command()
@click.argument("name", required=False)
@options.as_json
def command(name: str | None, as_json: bool) -> None:
    """List the built-in systems, or print the file of the system NAME.

    NAME may also be a system file, which is then checked. To start a system of your own:

    \b
      certkit systems pendulum > plant.toml
    """
    from certkit.system.load import builtin_names, builtin_system, load_system

    if name is None:
        systems = [builtin_system(each) for each in builtin_names()]
    else:
        # The shell may just have made an empty file of this name, for `systems pendulum > pendulum`.
        systems = [builtin_system(name) if name in builtin_names() else load_system(name)]
    if as_json:
        entries = [
            {
                "name": system.name,
                "description": system.description,
                "states": system.state_names,
                "inputs": system.input_names,
                "text": system.text,
            }
            for system in systems
        ]
        print_json({"systems": entries})
    elif name is None:
        rows = [(s.name, f"{s.description} ({len(s.states)} states)") for s in systems]
        click.echo("\n".join(aligned(rows, indent="")))
    else:
        click.echo(systems[0].text.encode(), nl=False)
