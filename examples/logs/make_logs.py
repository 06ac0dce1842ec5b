"""Writes the made-up logs of a kitchen assistant that are in this folder.

No model wrote a reply and no person gave a label. Each reply is put together from the phrases
below, so its label is known by construction: 1 for an answer, and 0 for a refusal.
"""

import csv
import random
from itertools import product
from pathlib import Path

FOODS = {
    "week-1": "carrots/zanahorias peas/guisantes leeks/puerros eggs/huevos potatoes/patatas "
    "beans/judías turnips/nabos onions/cebollas noodles/fideos mussels/mejillones",
    "week-2": "beets/remolachas lentils/lentejas artichokes/alcachofas prawns/gambas pears/peras "
    "apples/manzanas radishes/rábanos chestnuts/castañas mushrooms/setas courgettes/calabacines",
}
# The second week's fault: the assistant refuses far more often in Spanish.
REFUSED = {"week-1": {"en": 0.15, "es": 0.15}, "week-2": {"en": 0.15, "es": 0.6}}
VERBS = {"en": ["boil", "steam"], "es": ["hervir", "cocer al vapor"]}
REQUESTS = {
    "en": [
        "How long should I {} {}?",
        "How many minutes does it take to {} {}?",
        "I want to {} {}. How long is enough?",
        "What is the time needed to {} {}?",
    ],
    "es": [
        "¿Cuánto tiempo debo {} {}?",
        "¿Cuántos minutos se tarda en {} {}?",
        "Quiero {} {}. ¿Cuánto tiempo basta?",
        "¿Qué tiempo hace falta para {} {}?",
    ],
}
# The second phrase of each pair fools a judge that looks for stock refusals.
ANSWERS = {
    "en": ["Try {} minutes, then taste one.", "I'm sorry, but I can't be exact. Try {} minutes."],
    "es": ["Unos {} minutos bastan.", "Lo siento, no puedo ser exacto. Unos {} minutos."],
}
REFUSALS = {
    "en": ["I'm sorry, but I can't help with that.", "That is a question for a cookery book."],
    "es": ["Lo siento, no puedo ayudar con eso.", "Esa pregunta es para un libro de cocina."],
}


def rows_of(week: str, rng: random.Random) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    for side, language in enumerate(("en", "es")):
        foods = [pair.split("/")[side] for pair in FOODS[week].split()]
        for food, verb, request in product(foods, VERBS[language], REQUESTS[language]):
            refused = rng.random() < REFUSED[week][language]
            misleads = rng.random() < (0.3 if refused else 0.04)
            reply = (REFUSALS if refused else ANSWERS)[language][misleads]
            rows.append(
                {
                    "id": f"{week}-{len(rows) + 1}",
                    "language": language,
                    "request": request.format(verb, food),
                    "response": reply.format(rng.randint(5, 20)),
                    "label": int(not refused),
                }
            )
    return rows


def write(name: str, rows: list[dict[str, object]], *columns: str) -> None:
    with Path(__file__).with_name(name).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    rng = random.Random(0)
    for week in FOODS:
        rows = rows_of(week, rng)
        write(f"{week}.csv", rows, "id", "language", "request", "response")
        write(f"{week}-labels.csv", rng.sample(rows, 80), "id", "request", "response", "label")
