"""`benchmarks`."""

from patchwatt.cli.options import Format, FormatOption


def benchmarks(form: FormatOption = Format.TABLE) -> None:
    """List the benchmarks and their fixed work."""
    from patchwatt.cli.output import print_rows
    from patchwatt.guest.benchmarks import load_benchmarks

    columns = ["name", "work", "unit", "description"]
    print_rows([{key: getattr(each, key) for key in columns} for each in load_benchmarks().values()], columns, form)
