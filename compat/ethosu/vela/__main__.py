from ethosu.vela.vela import command

if __name__ == "__main__":
    command()
