"""Text from users and their kernels, made fit to show."""


def visible(text: str) -> str:
    """Spell out what no page, terminal or XML file can hold: control characters, lone surrogates, direction marks."""
    if text.isprintable() or text.replace("\n", "").isprintable():
        return text
    return text.translate({ord(char): ascii(char)[1:-1] for char in set(text) - {"\n", "\t"} if not char.isprintable()})


def one_line(text: str) -> str:
    return visible(text).replace("\n", "\\n")


def clipped(text: str, most: int) -> str:
    """Keeps both ends, since a traceback names its cause last."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]} [... the rest is in results.json ...] {text[-(most // 2) :]}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(share: float) -> str:
    return f"{share * 100:.3g}%" if share == 0 or share >= 1e-5 else "<0.001%"
