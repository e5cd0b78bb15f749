"""Damages a stream at the level of its events: drops, repeats, reorders, retypes and splices them."""

import copy

from .specimens import SPECIMENS

ODD_SCALARS = [None, True, 0, -1, 1, 2**70, 1.5, "", " ", "x", "\ud83d", "\ude80", "{", "}", "{}"]
ODD_VALUES = [*ODD_SCALARS, [], {}, [None], ["x"], [{}], {"type": "new"}]


def places(node):
    """Every (container, key) in a tree."""
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        yield node, key
        yield from places(child)


def mutated(events, wire, rng, *, graft=False):
    """`rng` needs only `choice` and `randrange`. With `graft`, values move about too, secrets included."""
    events = [copy.deepcopy(event) for event in events]
    relatives = [event for kind, _, sample in SPECIMENS.values() if kind == wire for event in sample]
    for _ in range(1 + rng.randrange(4)):
        if not events:
            break
        at, to = rng.randrange(len(events)), rng.randrange(len(events))
        move = rng.choice(["drop", "repeat", "reorder", "splice", "retype", "retype", "unset", *["graft"] * 3 * graft])
        # A frame's name is a header, and not JSON.
        spots = [s for s in places(events[at]) if wire != "bedrock" or s[0] is not events[at]]
        if move == "drop":
            del events[at]
        elif move == "repeat":
            events.insert(to, copy.deepcopy(events[at]))
        elif move == "reorder":
            events.insert(to, events.pop(at))
        elif move == "splice":
            events.insert(to, copy.deepcopy(rng.choice(relatives)))
        elif spots:
            holder, key = rng.choice(spots)
            if move == "unset":
                del holder[key]
            elif move == "retype":
                holder[key] = copy.deepcopy(rng.choice(ODD_VALUES))
            elif donors := list(places(rng.choice(relatives))):
                donor, donor_key = rng.choice(donors)
                is_new_field = isinstance(holder, dict) and isinstance(donor_key, str) and rng.randrange(2)
                holder[donor_key if is_new_field else key] = copy.deepcopy(donor[donor_key])
    return events
