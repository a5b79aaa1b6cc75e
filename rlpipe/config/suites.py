"""The standard sets of games, which a sweep can name."""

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

SUITES = {
    "atari5": ["battle_zone", "double_dunk", "name_this_game", "phoenix", "qbert"],  # Aitchison et al. 2023
    "atari100k": _ATARI_100K.split(),  # Kaiser et al. 2020
    "atari57": sorted((_ATARI_100K + _REST_OF_57).split()),  # Wang et al. 2016
}


def find_suite(name: object) -> list[str] | None:
    """Also as papers spell it, such as Atari-57."""
    return SUITES.get("".join(filter(str.isalnum, str(name))).lower())
