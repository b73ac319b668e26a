"""Small notebooks, and what must be true after their second cell has crossed and come back."""

import ast

# name: (before, the profiled cell, an expression that must then be true)
ROUND_TRIPS = {
    "names": (
        "a, b, c = 1, 2, 3",
        "a += 1\ndel b\nd = c",
        "(a, c, d) == (2, 3, 3) and 'b' not in dir()",
    ),
    "another process": ("pid = os.getpid()", "child = os.getpid()", "child != pid"),
    "aliases": (
        "items = [1]; alias = items; holder = {'k': items}",
        "items.append(2); new = items",
        "alias == [1, 2] and holder['k'] is alias is new",
    ),
    "a new class for an old object": (
        "class Old: pass\nthing = Old(); thing.kept = 1; holder = [thing]",
        "class New(Old): pass\nthing.__class__ = New",
        "type(holder[0]) is New and holder[0] is thing and thing.kept == 1",
    ),
    "views": (
        "whole = np.zeros((4, 3)); part = whole[1:, ::-1]",
        "part[0, 0] = 7; row = part[2]",
        "whole[1, 2] == 7 and np.shares_memory(row, whole) and part.base is whole",
    ),
    "a small view of a large array": (
        "whole = np.ones(20_000_000, 'f'); part = whole[5:8]",
        "part += 1",
        "whole.sum(dtype='d') == 20_000_003",
    ),
    "unusual arrays": (
        "a = np.array([[1], None], object); b = np.zeros(2, 'M8[D]'); c = np.ma.array([1, 2]); d "
        "= np.zeros((), [('f', 'i4')])",
        "a[0].append(2); a[1] = 'x'; b += 1; c[0] = np.ma.masked; d['f'] = 3; e = np.empty((0, 2))",
        "a.tolist() == [[1, 2], 'x'] and str(b[0]) == '1970-01-02' and c.sum() == 2 and d['f'] == "
        "3 and e.shape == (0, 2)",
    ),
    "a mapped file": (
        "mapped = np.memmap('mapped.bin', 'f', 'w+', shape=(5,)); mapped[0] = 1; tail = mapped[3:]",
        "tail[:] = mapped[0] + 1",
        "mapped.tolist() == [1, 0, 0, 2, 2]",
    ),
    "frames": (
        "import pandas as pd\nframe = pd.DataFrame({'a': [1, 2], 's': ['x', 'y']}); same = frame; "
        "other = frame.copy(); limit = 1",
        "frame.loc[0, 'a'] = 9; frame['b'] = 0.5; head = frame.query('a > @limit')",
        "same.a.tolist() == [9, 2] and list(same) == ['a', 's', 'b'] and other.a[0] == 1 and "
        "len(head) == 2",
    ),
    "scalers": (
        "import pandas as pd\nfrom sklearn.preprocessing import StandardScaler\n"
        "scaler = kept = StandardScaler().fit(pd.DataFrame({'a': [0.0]}))",
        "scaler.fit([[1.0], [3.0]])",
        "kept.mean_[0] == 2 and not hasattr(kept, 'feature_names_in_')",
    ),
    "random generators": (
        "import random\nrng = kept = np.random.default_rng(1); own = random.Random(1)\nfrom "
        "numpy.random import rand\nnp.random.seed(1)",
        "drawn = [rng.random(), own.random(), rand()]",
        "kept.random() == np.random.default_rng(1).random(2)[1] and own.random() != drawn[1] and "
        "[drawn[2], rand()] == list(np.random.RandomState(1).rand(2))",
    ),
    "classes from before": (
        "class Counter:\n    made = 0\n    def __init__(self): type(self).made += 1\nold = Counter",
        "new = Counter()",
        "type(new) is old and old.made == 1",
    ),
    "classes from inside": (
        "class Base:\n    def hello(self): return 1",
        "class Sub(Base):\n    def hello(self): return super().hello() + offset\none, two = "
        "Sub(), Sub()\noffset = 1",
        "type(one) is type(two) is Sub and isinstance(one, Base) and one.hello() == 2",
    ),
    "special classes": (
        "import abc, collections, dataclasses, enum, typing\n"
        "Colour = enum.Enum('Colour', 'red green'); Pair = collections.namedtuple('Pair', 'a b')\n"
        "@dataclasses.dataclass(frozen=True, slots=True)\nclass Key:\n    name: str = 'k'\n"
        "class Shape(abc.ABC):\n    @abc.abstractmethod\n    def area(self): ...\n"
        "table = {Key(): Colour.red}",
        "table[Key('b')] = Pair(table[Key()], dataclasses.asdict(Key()))\n"
        "class Square(Shape, typing.Generic[typing.TypeVar('T')]):\n    def area(self): return 4\n"
        "Size = enum.Enum('Size', 'small'); size = Size.small",
        "table[Key('b')] == (Colour.red, {'name': 'k'}) and type(table[Key('b')]) is Pair and "
        "Square().area() == 4 and size is Size.small",
    ),
    "containers": (
        "import collections as c\nall_ = [c.Counter('ab'), c.defaultdict(list), c.deque([1], 2), "
        "c.OrderedDict(a=1, b=2), {1}, bytearray(1)]\nkept = list(all_)",
        "all_[0]['a'] += 1; all_[1][0].append(1); all_[2].extend([2, 3]); "
        "all_[3].move_to_end('a'); all_[4].add(2); all_[5][0] = 1",
        "kept == [{'a': 2, 'b': 1}, {0: [1]}, c.deque([2, 3]), c.OrderedDict(b=2, a=1), {1, 2}, "
        "b'\\x01']",
    ),
    "globals and closures": (
        "total = 0\ndef add():\n    global total\n    total += step\nstep = 2\n"
        "def counter():\n    n = 0\n    def tick():\n        nonlocal n\n        n += 1\n        "
        "return n\n    return tick\ntick = counter()",
        "add(); tick()\ndef later(): return total",
        "total == 2 and tick() == 2 and add() is None and later() == 4",
    ),
    "a long chain": (
        "chain = None\nfor n in range(5000): chain = [n, chain]",
        "chain = ['new', chain]",
        "chain[1][0] == 4999",
    ),
    "dynamic lookups": (
        "import sqlite3\nhidden = 5; unrelated = sqlite3.connect(':memory:')",
        "# in the kernel\nfound = eval('hid' + 'den') + ('hidden' in globals())",
        "found == 6 and unrelated.execute('select 1').fetchone() == (1,)",
    ),
    "a name that is bound anew": (
        "import sqlite3\nlink = sqlite3.connect(':memory:')",
        "link = 3\nfour = link + 1",
        "four == 4",
    ),
    "files": (
        "log = open('log.txt', 'w'); log.write('a')",
        "log.write('b')\nwith open('other.txt', 'w') as other:\n    other.write('x')",
        "log.write('c') and log.close() is None and open('log.txt').read() == 'abc' and "
        "other.closed and other.name == 'other.txt'",
    ),
    "surroundings": (
        "os.makedirs('inner', exist_ok=True); home = os.getcwd(); os.environ['GOING'] = 'out'; "
        "sys.path.append('/there')",
        "seen = os.environ.pop('GOING'), sys.path.pop(); os.environ['COMING'] = 'back'; "
        "os.chdir('inner')",
        "seen == ('out', '/there') and 'GOING' not in os.environ and os.environ['COMING'] == "
        "'back' and '/there' not in sys.path and os.getcwd() != home and not os.chdir(home)",
    ),
    "imports": (
        "import xml.dom.minidom",
        "node = xml.dom.minidom.parseString('<a/>').firstChild.tagName\nimport wsgiref.util\nfrom "
        "fractions import Fraction",
        "node == 'a' and callable(wsgiref.util.guess_scheme) and Fraction(1, 2) == 0.5",
    ),
    "a local module as it is in memory": (
        "open('local_one.py', 'w').write('RATE = 1\\nlog = []\\ndef scaled(v):\\n    "
        "log.append(v)\\n    return v * RATE')\n"
        "import importlib; importlib.invalidate_caches()\nimport local_one\nlocal_one.RATE = "
        "3\nopen('local_one.py', 'w').write('raise SystemExit')",
        "from local_one import scaled\nresult = scaled(2)",
        "result == 6 and local_one.log == [2] and scaled is local_one.scaled",
    ),
    "a local module first imported inside": (
        "open('local_two.py', 'w').write('class Thing: pass')",
        "import local_two\nthing = local_two.Thing()",
        "type(thing) is __import__('local_two').Thing",
    ),
    "pickling notebook classes": (
        "import pickle\nclass Vocabulary: pass\nclass Saved: pass\nwords, data = Vocabulary(), "
        "pickle.dumps(Saved())",
        "again, loaded = pickle.dumps(words), pickle.loads(data)",
        "type(pickle.loads(again)) is Vocabulary and type(loaded) is Saved",
    ),
    "generators that have not started": (
        "def batches(first, *more, step=1, **named):\n    yield first, more, step, named",
        "# in the kernel\none, two = batches(1, 2, step=3, a=4), (n * 2 for n in [1, 2])",
        "next(one) == (1, (2,), 3, {'a': 4}) and list(two) == [2, 4]",
    ),
    "magics": (
        "word = 'hi'",
        "%time timed = word * 2\nlisted = %sx echo {word}",
        "timed == 'hihi' and listed == ['hi']",
    ),
    "await": ("import asyncio", "# in the kernel\ngot = await asyncio.sleep(0, 5)", "got == 5"),
    "a new shape": (
        "flat = kept = np.zeros((4, 6)); row = flat[0]",
        "flat.shape = (4, 6, 1); row.shape = (2, 3); flat += 1",
        "kept.shape == (4, 6, 1) and row.tolist() == [[1] * 3] * 2",
    ),
    "nan": (
        "import pandas as pd\nown = float('nan'); labels = [*'abcdefgh', np.nan, own, np.nan]\n"
        "ids = {label: n for n, label in enumerate(dict.fromkeys(labels))}\n"
        "column = pd.Series(['a', np.nan], dtype=object)",
        "found = [ids.get(x) for x in (*labels[-3:], np.nan, *column)]; ids[float('nan')] = 0; last = labels[-1]",
        "found == [8, 9, 8, 8, 0, 8] and last is np.nan and ids[own] == 9 and len(ids) == 11",
    ),
    "objects in frames": (
        "import pandas as pd, types\nthing, tokens = types.SimpleNamespace(n=0), ['a']\n"
        "frame = pd.DataFrame({'thing': [thing], 'tokens': [tokens]}); objects = np.array([thing])",
        "frame.thing[0].n += 1; frame.tokens[0].append('b'); frame['new'] = [{}]; objects[0].n += 1; new = frame.new[0]",
        "thing.n == 2 and tokens == ['a', 'b'] and frame.thing[0] is thing and frame.new[0] is new",
    ),
    "function caches": (
        "import functools\ncalls = []\ndef make(*args, **named): calls.append(args); return [args, named]\n"
        "every, two = functools.cache(make), functools.lru_cache(2, typed=True)(make)\n"
        "a, b, c = every(), two(1, k=2), two('x')",
        "every().append(0); same = two(1, k=2) is b; d = two(3.0); e = every(1, k=2)",
        "same and a[-1] == 0 and two(3.0) is d and two(1, k=2) is b and every(1, k=2) is e and len(calls) == 5",
    ),
    "pickling that leaves things out": (
        "class Trainer:\n    def __getstate__(self):\n        self.model = None\n        return vars(self)\n"
        "class Named:\n    def __reduce__(self): return Named, ()\n"
        "trainer, named, model = Trainer(), Named(), [0]; trainer.model = named.model = model; trainer.runs = 0",
        "trainer.runs += 1; trainer.model.append(1); named.model.append(2)",
        "trainer.model is model is named.model and (model, trainer.runs) == ([0, 1, 2], 1)",
    ),
    "pickling that makes up for a connection": (
        "import sqlite3\nclass Store:\n    def __init__(self): self.link, self.rows = sqlite3.connect(':memory:'), []\n"
        "    def __getstate__(self): return {'nothing': 0}\n    def __setstate__(self, state): self.__init__()\n"
        "store = Store(); link, rows = store.link, store.rows; rows.append(0)",
        "# in the kernel\nstore.rows += store.link.execute('select 1').fetchone(); store.done = True",
        "store.link is link and store.rows is rows and (rows, store.done) == ([0, 1], True)",
    ),
    "deeply nested tuples": (
        "chain = ()\nfor n in range(5000): chain = (n, chain)",
        "for n in range(5000): chain = (chain, n)\nholder = [chain]; other = 1",
        "(chain[1], holder[0][0][1], other) == (4999, 4998, 1)",
    ),
    "many small lists": (
        "texts = [[n, 'a'] for n in range(100)] + [{'k': 1}]; first, last = texts[0], texts[-1]",
        "texts[0][0] = False; texts[1].append(texts[2]); texts[-1]['j'] = 2; texts.reverse(); third = texts[-3]",
        "texts[-1] is first and first[0] is False and last == {'k': 1, 'j': 2} and texts[-2][2] is third",
    ),
    "an assignment that may not happen": (
        "import contextlib\nbest = 1",
        "with contextlib.suppress(OSError):\n    best = open('no such file')\nseen = best",
        "seen == 1",
    ),
    "an open archive": (
        "np.savez('data.npz', a=[1], b=[2]); archive = np.load('data.npz')",
        "found = archive['a'] + archive.f.b; again = np.load('data.npz')",
        "found[0] == 3 and archive['b'][0] == 2 and again['a'][0] == 1",
    ),
    "a local module that a new one imports": (
        "open('local_config.py', 'w').write('RATE = 1')\n"
        "open('local_train.py', 'w').write('import local_config\\ndef rate(): return local_config.RATE')\n"
        "import importlib; importlib.invalidate_caches()\nimport local_config\nlocal_config.RATE, local_config.best = 2, [1]",
        "import local_train\nused = local_train.rate()",
        "(used, local_config.RATE, local_config.best) == (2, 2, [1])",
    ),
    "patches": (
        "import colorsys, functools, mimetypes, string\noriginal = colorsys.rgb_to_hsv\n"
        "@functools.wraps(original)\ndef counted(*args): calls.append(1); return original(*args)\n"
        "calls = []; colorsys.rgb_to_hsv = counted; colorsys.ONE_SIXTH = 7; mimetypes.knownfiles.append('mine')\n"
        "for name in ['shout']: setattr(string.Template, name, lambda self: self.template.upper())",
        "import mimetypes as types_\nseen = colorsys.rgb_to_hsv(0, 0, 1)[2], colorsys.ONE_SIXTH, types_.knownfiles[-1], string.Template('a').shout()\n"
        "colorsys.rgb_to_hsv = original; string.added = 3; colorsys.ONE_SIXTH = 1 / 6",
        "seen == (1, 7, 'mine', 'A') and calls == [1] and colorsys.rgb_to_hsv is original and string.added == 3 and not delattr(string.Template, 'shout')",
    ),
    "the standard library's settings": (
        "import csv, decimal\ndecimal.getcontext().prec = 3; limit = csv.field_size_limit(9)",
        "third = str(1 / decimal.Decimal(3)); seen = csv.field_size_limit(limit); decimal.getcontext().prec = 28",
        "(third, seen, decimal.getcontext().prec, csv.field_size_limit()) == ('0.333', 9, 28, limit)",
    ),
    "a deleted working folder": (
        "home = os.getcwd(); os.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone')",
        "listed = os.listdir()",
        "not os.chdir(home) and listed == []",
    ),
    "a generator": (
        "def count():\n    yield from range(5)\nnumbers = count(); next(numbers)",
        "taken = [next(numbers), next(numbers)]",
        "taken == [1, 2] and next(numbers) == 3",
    ),
    "the modes of files": (
        "log = open('modes.txt', 'w', 1, 'latin-1', 'replace', '\\r\\n'); raw = open('raw.bin', 'wb', 0)",
        "log.write('é€\\n'); raw.write(b'x'); seen = open('modes.txt', 'rb').read(), open('raw.bin').read(), log.mode",
        "seen == (b'\\xe9?\\r\\n', 'x', 'w') and (log.close(), raw.close()) == (None, None)",
    ),
    "an object's own dict": (
        "import types\nconfig = types.SimpleNamespace(rate=1); options = vars(config)\n"
        "class Holder: pass\nholder = Holder(); own = holder.__dict__",
        "options['rate'] = 2; holder.best = 3; seen = config.rate, own['best']",
        "seen == (2, 3) and options is vars(config) and own is vars(holder) and config.rate == 2",
    ),
    "the attributes of an ordered dict": (
        "import collections\nold = collections.OrderedDict(a=1); old._metadata = 1",
        "new = collections.OrderedDict(); new._metadata = old._metadata + 1",
        "(old._metadata, new._metadata) == (1, 2)",
    ),
    "class hooks": (
        "made = []\nclass Base:\n    def __init_subclass__(cls): made.append(cls.__name__)\nclass First(Base): pass",
        "first = First(); seen = list(made)\nclass Second(Base): pass",
        "seen == ['First'] and made == ['First', 'Second']",
    ),
}


def claims(expression):
    """The parts that `and` joins, so that a failure can say which one was false."""
    tree = ast.parse(expression, mode="eval").body
    is_joined = isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And)
    return [ast.unparse(part) for part in (tree.values if is_joined else [tree])]


def checked(claim):
    """An expression that is True, or else describes what was found."""
    tree = ast.parse(claim, mode="eval").body
    if isinstance(tree, ast.Compare) and len(tree.ops) == 1 and isinstance(tree.ops[0], ast.Eq):
        found, expected = (f"({ast.unparse(x)})" for x in (tree.left, *tree.comparators))
        return (
            f"(lambda found, expected: bool(found == expected) or repr(found))({found}, {expected})"
        )
    return f"bool({claim})"
