def names_a_price(messages):
    if "Drink" not in messages[0]["content"]:
        return None
    return "$" in messages[-1]["content"]
