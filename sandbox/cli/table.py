"""Rows in columns. A column that is empty in every row is left out."""


def print_table(rows: list[dict[str, str]]) -> None:
    widths = {title: max(len(row[title]) for row in rows) for title in rows[0]}
    columns = {title: max(width, len(title)) for title, width in widths.items() if width}
    for row in [{title: title for title in columns}, *rows]:
        print("  ".join(row[title].ljust(width) for title, width in columns.items()).rstrip())
