"""Tells how many actions a game has, without the tenth of a second that loading its ROM takes."""

ALL_ACTIONS = 18

_GAMES_WITH_FEWER = {
    3: "backgammon freeway skiing",
    4: "atlantis atlantis2 blackjack breakout casino kaboom",
    5: "frogger pacman surround tetris video_checkers",
    6: """
        air_raid basic_math bowling carnival demon_attack galaxian king_kong name_this_game pong pooyan qbert
        sir_lancelot space_invaders up_n_down
    """,
    7: "assault",
    8: "gopher phoenix tutankham",
    9: "asterix beam_rider crazy_climber enduro koolaid lost_luggage ms_pacman video_pinball",
    10: "amidar mr_do othello tic_tac_toe_3d time_pilot video_chess wizard_of_wor",
    12: "turmoil",
    14: "asteroids keystone_kapers kung_fu_master",
    16: "journey_escape",
}
_COUNTS = {game: count for count, games in _GAMES_WITH_FEWER.items() for game in games.split()}


def count_actions(game: str, full_action_space: bool) -> int:
    return ALL_ACTIONS if full_action_space else _COUNTS.get(game, ALL_ACTIONS)
