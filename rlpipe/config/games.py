"""Finds Atari games under the names that people write, and the standard suites of them."""

import functools
import importlib.util
import re
import unicodedata
from pathlib import Path

from rlpipe.errors import InputError, suggest

FRAME_SKIP = 4

# ale-py lists these, but they have no one-player mode and loading one exits the process.
_TWO_PLAYERS_ONLY = {"combat", "joust", "maze_craze", "warlords"}
_NO_FIRE = """
    asterix crazy_climber freeway frogger journey_escape koolaid kung_fu_master lost_luggage ms_pacman pacman skiing
    surround tutankham
"""
WITHOUT_FIRE = frozenset(_NO_FIRE.split())  # the games whose minimal set of actions has no FIRE
_ID = re.compile(r"(?:ale_py:)?(?:ale/|atari[_/:])?(.*?)(noframeskip|deterministic)?(?:-(v\d+))?", re.DOTALL)
_GYMNASIUM_ID = re.compile(r"(?:ale_py:)?(?:ALE/(\w+)(?:-v5)?|([A-Z]\w+)-v[04])")
_SPELLINGS = {  # of papers, less all but their letters and digits
    "bezerk": "berzerk",
    "brider": "beam_rider",
    "choppercmd": "chopper_command",
    "chopcommand": "chopper_command",
    "jamesbond007": "jamesbond",
    "montezuma": "montezuma_revenge",
    "montezumas": "montezuma_revenge",
    "montezumasrevenge": "montezuma_revenge",
    "robottank": "robotank",
    "sinvaders": "space_invaders",
    "tutankhamun": "tutankham",
    "upanddown": "up_n_down",
    "updown": "up_n_down",
    "wizardofwar": "wizard_of_wor",
    "yarrevenge": "yars_revenge",
}


@functools.cache
def all_games() -> list[str]:
    """Returns the bundled ROMs, found without the cost of importing ale-py."""
    spec = importlib.util.find_spec("ale_py")
    assert spec is not None and spec.origin is not None, "ale-py is not installed"
    return sorted(path.stem for path in Path(spec.origin).with_name("roms").glob("*.bin"))


@functools.lru_cache(maxsize=1024)
def find_game(name: str) -> str | None:
    """Returns ale-py's name for `MsPacman`, `ms pacman`, `Q*bert` or `ALE/MsPacman-v5`.

    None if there is no such game.
    """
    return _by_letters().get(_letters(_split(name)[0]))


def game_of_id(env_id: str) -> str | None:
    """Returns the game, if this is one of the ids that ale-py registers with Gymnasium."""
    return find_game(env_id) if _GYMNASIUM_ID.fullmatch(env_id) else None


def frame_skip_of_id(env_id: str) -> int:
    """Returns the frames that one of ale-py's ids skips. With `v0` and `v4` it is 2, 3 or 4 at random."""
    _, skip, version = _split(env_id)
    if skip == "noframeskip":
        return 1
    return FRAME_SKIP if skip or version in ("v5", None) else 3


def parse_game(name: str) -> tuple[str, str | None]:
    """Returns the game, and the protocol that a versioned id implies."""
    stem, skip, version = _split(name)
    game = find_game(name)
    if find_suite(name):
        raise InputError(f'"{name}" is a suite of games, and a run has one. Write sweep: {{env.game: {name}}}.')
    if game is None:
        advice = suggest(stem, set(all_games()) - _TWO_PLAYERS_ONLY)
        advice = advice if advice.startswith("Did") else "For an environment that is not an Atari game, use env.id."
        raise InputError(f'unknown game "{name}". {advice}')
    if game in _TWO_PLAYERS_ONLY:
        raise InputError(f'"{game}" needs two players, and the emulator cannot load it for one. Choose another game.')
    if version is None:
        return game, None
    if version == "v5" or (skip and version in ("v0", "v4")):
        return game, "classic" if version == "v4" else "sticky"
    reason = "skips a random number of frames" if version in ("v0", "v4") else "is not a version that ale-py has"
    raise InputError(f'"{name}" {reason}. Write "{game}", and choose env.protocol: classic or sticky.')


@functools.cache
def _by_letters() -> dict[str, str]:
    return {_letters(game): game for game in all_games()} | _SPELLINGS


def _split(name: str) -> tuple[str, str | None, str | None]:
    match = _ID.fullmatch(unicodedata.normalize("NFKC", name).strip().lower())
    assert match is not None  # every part of the pattern is optional
    return match[1], match[2], match[3]


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name)


_ATARI_100K = """
    alien amidar assault asterix bank_heist battle_zone boxing breakout chopper_command crazy_climber demon_attack
    freeway frostbite gopher hero jamesbond kangaroo krull kung_fu_master ms_pacman pong private_eye qbert
    road_runner seaquest up_n_down
"""
_REST_OF_57 = """
    asteroids atlantis beam_rider berzerk bowling centipede defender double_dunk enduro fishing_derby gravitar
    ice_hockey montezuma_revenge name_this_game phoenix pitfall riverraid robotank skiing solaris space_invaders
    star_gunner surround tennis time_pilot tutankham venture video_pinball wizard_of_wor yars_revenge zaxxon
"""

_SCREEN = "alien amidar assault asterix breakout gopher ms_pacman qbert"
_CONFIRM = "battle_zone boxing chopper_command crazy_climber demon_attack hero jamesbond kung_fu_master"

SUITES = {
    "atari5": ["battle_zone", "double_dunk", "name_this_game", "phoenix", "qbert"],  # Aitchison et al. 2023
    "atari100k": _ATARI_100K.split(),  # Kaiser et al. 2020
    "atari57": sorted((_ATARI_100K + _REST_OF_57).split()),  # Wang et al. 2016
    "screen": _SCREEN.split(),  # those of the preset
    "confirm": _CONFIRM.split(),  # other games, for trying an idea that has passed the screen
}


def find_suite(name: object) -> list[str] | None:
    """Returns the games of the suite of that name, also as papers spell it, such as Atari-57."""
    return SUITES.get("".join(filter(str.isalnum, str(name))).lower())
