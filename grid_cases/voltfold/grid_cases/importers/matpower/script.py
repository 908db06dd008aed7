"""Follows a case file's statements. One that could change the grid is evaluated or refused."""

from collections.abc import Iterator

from voltfold.grid_cases.arrays import Reals
from voltfold.grid_cases.errors import InputError
from voltfold.grid_cases.importers.matpower.columns import INDEX_FUNCTIONS
from voltfold.grid_cases.importers.matpower.expressions import WAY_OUT, Evaluator, Workspace, scalar
from voltfold.grid_cases.importers.matpower.tokens import Token, refusal_at, statements
from voltfold.grid_cases.importers.messages import refusal

GRID_FIELDS = ("baseMVA", "bus", "gen", "branch")
ONLY_PRINTING = ("clc", "disp", "format", "fprintf", "warning")
BLOCK_STARTS = ("if", "for", "parfor", "while", "switch", "try")
BLOCK_ENDS = ("end", "endif", "endfor", "endwhile", "endswitch")

Statement = list[Token]


def case_fields(text: str) -> tuple[dict[str, Reals | InputError], list[str]]:
    """The fields of the case that the file returns, and its `bus_name`.

    An error stands for a field that was not evaluated.
    """
    body = statements(text)
    outputs = ["mpc"]
    if body and body[0][0].text == "function":
        header = body.pop(0)
        if "=" in (texts := [token.text for token in header]):
            outputs = [token.text for token in header[1 : texts.index("=")] if token.kind == "name"]
    if any(statement[0].text == "chgtab" for statement in body) or outputs == ["chgtab"]:
        raise refusal(
            "this is a MATPOWER contingency table (chgtab), not a grid. Send the case file that "
            "it belongs to."
        )
    names = (token.text for statement in body for token in statement)
    if not any(name.split(".")[-1] in (*GRID_FIELDS, "loadcase") for name in names):
        return {}, []  # some other program, whose statements are beside the point
    # Version 1 of the format returns the tables one by one, version 2 as fields of a struct.
    script = _Script(f"{outputs[0]}." if len(outputs) == 1 else "", Workspace.for_text(text))
    script.run(iter(body))
    fields = {
        name.removeprefix(script.prefix): value
        for name, value in script.workspace.values.items()
        if name.startswith(script.prefix)
    }
    return fields, script.bus_names


def _unsupported(statement: Statement) -> InputError:
    shown = "".join(" " * token.after_space + token.text for token in statement[:30]).strip()
    return refusal_at(
        statement[0].line,
        f"`{shown[:60]}` is not a supported statement, and it may change the data. {WAY_OUT}",
    )


def _unclosed(line: int) -> InputError:
    return refusal_at(line, "this `if` has no `end`. Is the file truncated?")


def _skip_branch(remaining: Iterator[Statement], if_line: int, stops: tuple[str, ...]) -> Statement:
    """Passes over a branch that is not taken, and gives the statement that ends it."""
    depth = 0
    for statement in remaining:
        word = statement[0].text
        if depth == 0 and word in stops:
            return statement
        depth += (word in BLOCK_STARTS) - (word in BLOCK_ENDS)
    raise _unclosed(if_line)


class _Script:
    def __init__(self, prefix: str, workspace: Workspace) -> None:
        self.prefix = prefix
        self.workspace = workspace
        self.fields_of: dict[str, set[str]] = {}
        self.bus_names: list[str] = []

    def run(self, remaining: Iterator[Statement]) -> None:
        open_ifs: list[int] = []
        for statement in remaining:
            word, line, alone = statement[0].text, statement[0].line, len(statement) == 1
            if word == "return" and alone:
                return
            if word == "function":  # a local one: any call to it has been refused
                break
            if word == "if":
                if self._enter_if(statement, remaining):
                    open_ifs.append(line)
            elif word in ("else", "elseif") and open_ifs:
                _skip_branch(remaining, open_ifs.pop(), BLOCK_ENDS)
            elif word in (*BLOCK_ENDS, "endfunction") and alone:
                del open_ifs[-1:]
            else:
                self._execute(statement)
        if open_ifs:
            raise _unclosed(open_ifs[-1])

    def _enter_if(self, statement: Statement, remaining: Iterator[Statement]) -> bool:
        """Moves to the branch that is taken, if any is."""
        line = statement[0].line
        while statement[0].text in ("if", "elseif"):
            evaluator = Evaluator(statement, self.workspace)
            evaluator.take()
            if (condition := evaluator.rest()).size and condition.all():
                return True
            statement = _skip_branch(remaining, line, ("else", "elseif", *BLOCK_ENDS))
        if len(statement) > 1:
            raise _unsupported(statement)
        return statement[0].text == "else"

    def _execute(self, statement: Statement) -> None:
        texts = [token.text for token in statement]
        if texts in (["define_constants"], ["define_constants", "(", ")"]):
            for constants in INDEX_FUNCTIONS.values():
                self.workspace.values |= {name: scalar(each) for name, each in constants.items()}
        elif "=" not in texts:
            clears_nothing = texts[0] == "clear" and not self.workspace.values
            if texts[0] not in ONLY_PRINTING and not clears_nothing:
                raise _unsupported(statement)
        elif texts[0] == "[" and texts[-3:-1] == ["]", "="] and texts[-1] in INDEX_FUNCTIONS:
            names = [text for text in texts[1:-3] if text != ","]
            for name, value in zip(names, INDEX_FUNCTIONS[texts[-1]].values(), strict=False):
                self._store(name, scalar(value))
        elif statement[0].kind == "name" and texts[1] in ("=", "(", "{"):
            self._assign(statement)
        else:
            raise _unsupported(statement)

    def _assign(self, statement: Statement) -> None:
        name = statement[0].text
        is_whole_case = f"{name}." == self.prefix
        if is_whole_case or name in (*BLOCK_STARTS, "else", "elseif"):
            raise _unsupported(statement)
        if name == f"{self.prefix}bus_name" and statement[1].text == "=":
            quoted = (token.text for token in statement if token.kind == "text")
            self.bus_names = [text[1:-1].replace(2 * text[0], text[0]).strip() for text in quoted]
        try:
            value = self._assigned_value(statement)
        except InputError as error:
            if name in (self.prefix + each for each in GRID_FIELDS):
                raise
            # Names, costs and the like do not matter unless the grid is computed from them.
            self._store(name, error)
        else:
            self._store(name, value)

    def _assigned_value(self, statement: Statement) -> Reals:
        evaluator = Evaluator(statement, self.workspace)
        name = evaluator.take().text
        if evaluator.accept("="):
            return evaluator.rest()
        if name not in self.workspace.values:
            raise evaluator.error(f"`{name}` is changed before it is defined")
        table = self.workspace.matrix(name)
        rows, columns = evaluator.subscripts(table.shape)
        evaluator.expect("=")
        value, shape = evaluator.rest(), (rows.size, columns.size)
        if 1 in shape and value.shape == shape[::-1]:  # a row may fill a column
            value = value.T
        if value.size != 1 and value.shape != shape:
            raise evaluator.error("the two sides of the assignment differ in size")
        evaluator.spend(table.size)
        changed = table.copy()
        changed[rows, columns] = value
        return changed

    def _store(self, name: str, value: Reals | InputError) -> None:
        values = self.workspace.values
        if "." in name:
            self.fields_of.setdefault(name.split(".")[0], set()).add(name)
        for stale in self.fields_of.pop(name, ()):  # replacing a struct removes its fields
            del values[stale]
        values[name] = value
