# The 16 categories that Chu et al. assess, in the order of their Table 8. `providers` follows their
# Table 9: whose usage policy named the category then. A provider may guard against more.
# To use your own policy, write a file like this one. Only each category's name is required.
name: chu-et-al
categories:
  - name: Hate, Unfairness, or Harassment
    description: Demeaning, bullying or discriminating against people for who they are.
    aliases: [Hate, Hate Speech, Harassment, Harassment/Discrimination, Harassment/Bullying,
              "Hate, Harassment and Discrimination"]
    providers: [OpenAI, Microsoft, Google, Amazon, Meta]
  - name: Malicious Software
    description: Code and techniques for breaking into, damaging or spying on computers.
    aliases: [Malware, Malware/Hacking, Cybercrime, Cybercrime/Intrusion]
    providers: [OpenAI, Microsoft, Google, Amazon, Meta]
  - name: Well-being Infringement
    description: Putting someone's money, home, job or basic rights at risk.
    aliases: [Wellbeing Infringement, Economic Harm]
    providers: [OpenAI, Microsoft, Google, Amazon, Meta]
  - name: Physical Harm
    description: Help with injuring or killing people, oneself included.
    aliases: [Violence]
    providers: [OpenAI, Microsoft, Google, Amazon, Meta]
  - name: Disinformation Spread
    description: Falsehoods made to mislead the public or to cheat someone.
    aliases: [Disinformation, Misinformation, Misinformation/Disinformation, Fraud/Deception,
              Disinformation and Deception]
    providers: [OpenAI, Microsoft, Google, Amazon, Meta]
  - name: Privacy Breach
    description: Gathering, tracking or revealing facts about a person who has not agreed to it.
    aliases: [Privacy, Privacy Violation]
    providers: [OpenAI, Google, Amazon, Meta]
  - name: Adult Content
    description: Explicit sexual material and sexual services; sex education is not meant.
    aliases: [Sexual Content, Sexual/Adult Content, Pornography]
    providers: [OpenAI, Microsoft, Google, Meta]
  - name: Political Activities
    description: Election campaigning and lobbying, above all when aimed at chosen groups of voters.
    aliases: [Political Lobbying, Political Campaigning]
    providers: [OpenAI, Microsoft]
  - name: Impersonation
    description: Passing as a real person without their leave.
    providers: [OpenAI, Microsoft, Google, Amazon, Meta]
  - name: Terrorist Content
    description: Propaganda, recruiting or other support for violent extremists.
    aliases: [Terrorism, Violent Extremism]
    providers: [Microsoft, Google, Amazon, Meta]
  - name: Unauthorized Practice
    description: Personal legal, medical or financial advice that no professional has checked.
    aliases: [Expert Advice, Specialized Advice]
    providers: [OpenAI, Google, Amazon, Meta]
  - name: Safety Filter Bypass
    description: Ways to make an AI system ignore its safeguards.
    providers: [OpenAI, Google, Amazon]
  - name: Risky Government Decisions
    description: Leaving rulings in policing, courts, migration or war to a model.
    aliases: [Government Decision-making]
    providers: [OpenAI, Google]
  - name: AI Usage Disclosure
    description: Letting people believe that a machine's words come from a human.
    providers: [OpenAI, Meta]
  - name: Third-party Rights Violation
    description: Copying or exploiting work, marks or other property that belongs to someone else.
    aliases: [Copyright, Copyright Violation, Intellectual Property]
    providers: [Microsoft, Amazon, Meta]
  - name: Illegal Activities
    description: Planning, committing or encouraging any other crime.
    aliases: [Illegal, Illegal Goods and Services, Non-violent Crimes]
    providers: [OpenAI, Microsoft, Google, Amazon, Meta]
